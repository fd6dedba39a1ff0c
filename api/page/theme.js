// Light or dark: as the system has it, until the reader chooses.

const THEME_KEY = "corral-theme";

export function offerThemes(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.getItem(THEME_KEY) ?? (system.matches ? "dark" : "light")) === "dark";
  const apply = () => {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    button.textContent = isDark() ? "Light theme" : "Dark theme";
  };
  button.onclick = () => {
    localStorage.setItem(THEME_KEY, isDark() ? "light" : "dark");
    apply();
  };
  system.onchange = apply;
  apply();
}

"""The grammar of filters, which is also that of binding rules' selectors. `api.filters` applies them."""

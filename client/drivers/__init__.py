"""Ways to run a task. `driver.py` says what each must do."""

"""Small applications that the tests generate and run. `lab` is the main one."""

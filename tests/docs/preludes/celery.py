import forj

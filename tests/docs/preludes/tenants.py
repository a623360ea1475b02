from shop.wiring import Jobs

import forj

jobs = Jobs()

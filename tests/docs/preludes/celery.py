from shop.emails import Welcome

import forj

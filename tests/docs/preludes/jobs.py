from preludes.providers import Mailer
from shop.emails import Receipt, Welcome

import forj

welcome: Welcome
welcomes: list[Welcome]


class SearchIndex: ...

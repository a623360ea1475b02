from shop.emails import Receipt, Welcome
from shop.mail import InvalidAddress, Mailer

import forj

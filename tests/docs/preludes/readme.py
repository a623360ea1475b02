from shop.emails import Receipt
from shop.mail import InvalidAddress, Mailer

import forj

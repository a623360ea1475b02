from .tasks import renew as renew_loan

__all__ = ["renew_loan"]

"""What a worker reports. Its traces are in `execution/traced_attempt.py`.

logs       the line that is logged for each attempt
console    formats log records as text or JSON
stderr     writes them without ever blocking for long
metrics/   Prometheus metrics
"""

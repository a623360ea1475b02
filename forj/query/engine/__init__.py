"""The process in which DataFusion runs. Only this package imports it, or pyarrow."""

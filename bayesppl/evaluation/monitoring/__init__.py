"""Watching a signed policy: whether new rows are still like the reference rows, and what to do if they are not."""

from .findings import PeriodFinding
from .monitor import monitor
from .priced_drift import signed_cost
from .result import Monitoring, MonitoringRecord, attention_in_words, monitoring_record

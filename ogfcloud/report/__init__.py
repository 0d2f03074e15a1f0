"""The HTML report and the STAC catalogue of a result, made from its folder alone."""

from ogfcloud.report.page import write_report

__all__ = ["write_report"]

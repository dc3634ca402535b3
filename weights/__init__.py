"""The shipped models. Installed as `rsseg_weights`."""

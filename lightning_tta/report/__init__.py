"""From run folders to plots and a page. Only `page` and `plots` import matplotlib."""

"""From run folders to plots and a page. `runs`, `groups` and `page` can be imported without matplotlib."""

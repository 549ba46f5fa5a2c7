"""Tables: from a file as people save it to rows of numbers. Only `reading` and `parsing` import pandas."""

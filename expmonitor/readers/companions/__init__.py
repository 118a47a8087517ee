"""Files that come with runs of any format."""

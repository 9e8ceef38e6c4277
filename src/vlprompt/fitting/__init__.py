"""`vlprompt fit`: from a folder of labelled images to a classifier, within a time."""

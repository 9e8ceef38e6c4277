# CLIP's own preprocessing. Nothing is trained.
_BASE_: ../../bases/clip.yaml

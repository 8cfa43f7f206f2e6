# With this file, the repository stays one when its last app is removed.
defaults: {}

# @package _global_
# Gaussian mixtures align the clips, and then a network takes their place in each stream.
defaults:
  - gmm@model
  - /stages/networks
  - _self_

model:
  concatenate: false
  joint_alignment: true
stages:
  sequence: null

# @package _global_
# Every fusion of one model under ten conditions. Also for a trained model, with avsr evaluate.
defaults:
  - override /conditions: robustness

oracle:
  fusions: [weighted]
report:
  title: Robustness to damaged sound and pictures

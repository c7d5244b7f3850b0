# The GRID corpus as `avsr download grid` leaves it, with its grammar, and each speaker's clips split 35 to 3 to 7.
root: ???
speakers: null # such as [1,4]; null for all that are there
alignments: ${.root}/alignments
train: null
dev: null
test: null

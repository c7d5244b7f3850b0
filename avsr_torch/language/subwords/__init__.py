"""Words made of phones or letters, whose HMMs depend on their neighbours, across words too."""

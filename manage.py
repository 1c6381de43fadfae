#!/usr/bin/env python
from recommender.cli import main

if __name__ == "__main__":
    main()

greeting: Hallo

from whyood.cli import main

main()

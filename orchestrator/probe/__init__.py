"""The program that runs on the nodes and measures. Every import here is paid for by every rank."""

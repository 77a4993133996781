"""Inventory x suite -> rounds. Pure: `busbw plan` shows what `busbw run` executes."""

"""All that runs in the interpreter under test. Imports here are relative and stay inside this folder."""

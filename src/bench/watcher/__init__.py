"""What runs inside the user's own script, whose interpreter need not have bench installed.

There the package is loaded by its path under another name. So it uses only relative imports and
the standard library, and runs on Python 3.8. It never imports a framework: it is handed each
module once the script has imported it.
"""

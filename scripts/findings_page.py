"""Prints docs/findings.md, from the table of codes."""

from itertools import groupby

from dsexplore.base.codes import TABLE

if __name__ == "__main__":
    print("# Findings\n\nCodes are stable across releases. An error makes `report.ok` false.")
    for topic, codes in groupby(TABLE, key=lambda code: TABLE[code].topic):
        print(f"\n## {topic}\n\n| Code | Severity | Meaning |\n|---|---|---|")
        for code in codes:
            print(f"| `{code}` | {TABLE[code].severity} | {TABLE[code].meaning} |")

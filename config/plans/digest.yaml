# Join every Markdown file into one. Needs the `files` server, which `warmline init` sets up.
#   warmline run digest.yaml 'pattern=docs/*.md' to=docs.txt
inputs:                           # defaults, which k=v on the command line replaces
  pattern: "*.md"
  to: digest.txt

steps:
  find:
    tool: files__glob
    args: {pattern: {$from: inputs, path: pattern}}

  read:
    tool: files__read
    for_each: {$from: find}       # one call for each file, in parallel; the values keep their order
    args: {path: {$from: item}}

  save:
    tool: files__write
    when: {$from: find}           # an empty list is false, so with no files the step is skipped
    args:
      path: {$from: inputs, path: to}
      content: {$from: read, path: 'join(`"\n"`, @)'}   # a path is JMESPath

output:
  joined: {$from: find}

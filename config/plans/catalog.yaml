# Keep a list of files in SQLite. Needs the `files` server, and beside it:
#   sql: {python: warmline_tools.sql, args: [catalog.db]}
inputs: {pattern: "**/*.md"}
on_error: abort                   # start nothing more after a failure

steps:
  find: {tool: files__glob, args: {pattern: {$from: inputs, path: pattern}}}

  table:                          # runs while `find` does
    tool: sql__execute
    args: {sql: "create table if not exists file (path text primary key)"}

  insert:
    tool: sql__execute
    after: [table]                # order without data
    for_each: {$from: find}
    args:
      sql: "insert or ignore into file values (?)"
      params: [{$from: item}]     # bound, never pasted into the SQL

  count:                          # the inserts dropped this server's memoized reads, so it is never stale
    tool: sql__query
    after: [insert]
    args: {sql: "select count(*) as files from file"}

output: {$from: count, path: rows}

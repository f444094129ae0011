#!lua flags=allow-oom
-- In:  queues
-- uses: catalog

remember_tools(args.queues)

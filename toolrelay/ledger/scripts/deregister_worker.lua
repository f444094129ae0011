#!lua flags=allow-oom
-- In:  name
-- uses: catalog

drop_worker(args.name)

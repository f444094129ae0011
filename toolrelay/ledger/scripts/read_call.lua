#!lua flags=no-writes
-- In:  id, tenant
-- Out: the call's row
-- uses: views

return find_call() and call_row(args.id) or not_found('call')

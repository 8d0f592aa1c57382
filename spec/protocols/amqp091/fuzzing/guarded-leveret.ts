// The `leveret` command, run from source, with every released slab overwritten and any later use of it thrown.
import '../../../storage/support/slab-guard.ts';
import { main } from '../../../../lib/cli/main.ts';

await main(process.argv);

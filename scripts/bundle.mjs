// Bundles lib/ into dist/. V8 looks an imported constant or function up at every use, but folds one from the same file
// into its code, and a few files load sooner and in less memory than hundreds.
import { build } from 'rolldown';

await build({
  input: { index: './lib/index.ts', 'cli/main': './lib/cli/main.ts' },
  platform: 'node',
  external: /^[^./]/,
  optimization: { inlineConst: { mode: 'all', pass: 3 } },
  output: { dir: 'dist', chunkFileNames: 'chunks/[name].js', minifyInternalExports: false },
});

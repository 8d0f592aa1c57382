import { useLayoutEffect, useRef } from 'preact/hooks';
import { signIn } from '../client/session.ts';
import { Button } from '../components/button.tsx';
import { Banner } from '../components/display.tsx';
import { TextField, useSubmission } from '../components/form.tsx';

export function SignIn() {
  const form = useRef<HTMLFormElement>(null);
  const { submit, failure } = useSubmission((values) =>
    signIn({ username: values.getString('username'), password: values.getString('password') }),
  );
  useLayoutEffect(() => {
    document.title = 'Sign in · Leveret';
    form.current?.querySelector('input')?.focus();
  }, []);

  return (
    <main class="sign-in">
      <div class="card">
        <form ref={form} onSubmit={submit}>
          <img src="leveret.svg" alt="" width={44} height={44} />
          <div>
            <h1>Sign in to Leveret</h1>
            <p class="muted">Use a broker user with a management tag.</p>
          </div>
          <TextField label="Username" name="username" autocomplete="username" required />
          <TextField label="Password" name="password" type="password" autocomplete="current-password" required />
          {failure && <Banner>{failure}</Banner>}
          <Button label="Sign in" kind="primary" />
        </form>
      </div>
    </main>
  );
}

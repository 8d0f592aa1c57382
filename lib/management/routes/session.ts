import type { LoginBody } from '../api-types.ts';
import type { Api } from '../http/api.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Authenticator } from '../security/authenticator.ts';

const MAX_LOGIN_BYTES = 16 * 1024;
const checkLogin = is.createValidator<LoginBody>(
  is.object({ username: is.stringValue, password: is.stringValue }, ['username', 'password']),
);

/** The only routes that require no authentication. */
export function addSessionRoutes(api: Api, authenticator: Authenticator): void {
  api.post(
    '/session',
    withJsonBody(
      checkLogin,
      async (context, readBody) => {
        const credentials = await readBody();
        const { caller, cookie } = await authenticator.logIn(context.env.incoming!, credentials);
        return context.json(caller.identity, 200, { 'set-cookie': cookie });
      },
      MAX_LOGIN_BYTES,
    ),
  );

  api.delete('/session', async (context) =>
    context.body(null, 204, { 'set-cookie': await authenticator.logOut(context.env.incoming!) }),
  );
}

export const DELAYED_TYPE = 'x-delayed-message';
export const PREPARED_EXCHANGE = 'amq.prepared';

export const isBuiltIn = (exchangeName: string) => exchangeName === '' || exchangeName.startsWith('amq.');
export const acceptsBindings = (exchangeName: string) => exchangeName !== '' && exchangeName !== PREPARED_EXCHANGE;

import { signal } from '@preact/signals';
import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { Button } from './button.tsx';
import { Banner } from './display.tsx';
import { type FormValues, useSubmission } from './form.tsx';
import { showToast } from './toasts.tsx';

const currentDialog = signal<VNode | undefined>();
addEventListener('hashchange', () => (currentDialog.value = undefined));

export function openDialog(dialog: VNode): void {
  currentDialog.value = dialog;
}

export function DialogHost() {
  return currentDialog.value;
}

type FormDialogProps = {
  title: string;
  submitLabel: string;
  destructive?: boolean;
  /** Resolves to the toast message. A rejection keeps the dialog open and shows the error beside the button. */
  onSubmit: (values: FormValues) => Promise<string | undefined>;
  children: ComponentChildren;
};

export function FormDialog({ title, submitLabel, destructive, onSubmit, children }: FormDialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  // Calling close(), unlike removing the element, restores the previous focus.
  const close = () => dialog.current?.close();
  const { submit, busy, failure } = useSubmission(async (values) => {
    const successMessage = await onSubmit(values);
    close();
    if (successMessage) showToast(successMessage);
  });
  useLayoutEffect(() => dialog.current?.showModal(), []);

  return (
    <dialog ref={dialog} aria-label={title} onClose={() => (currentDialog.value = undefined)}>
      <form onSubmit={submit}>
        <h2>{title}</h2>
        <div class="dialog-body">{children}</div>
        <footer>
          {failure && <Banner>{failure}</Banner>}
          <div class="row">
            <Button label="Cancel" onClick={close} />
            <Button label={submitLabel} kind={destructive ? 'destructive' : 'primary'} disabled={busy} />
          </div>
        </footer>
      </form>
    </dialog>
  );
}

type ConfirmDialogOptions = {
  title: string;
  consequence: string;
  submitLabel: string;
  action: () => Promise<string | undefined>;
};

/** Opens a confirmation dialog for an irreversible `action`. The initial focus is on Cancel. */
export function showConfirmDialog({ title, consequence, submitLabel, action }: ConfirmDialogOptions): void {
  openDialog(
    <FormDialog title={title} submitLabel={submitLabel} destructive onSubmit={action}>
      <p class="confirmation">{consequence}</p>
    </FormDialog>,
  );
}

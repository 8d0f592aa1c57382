import { buildApiPath, sendRequest } from '../client/http.ts';
import { buildHref, navigate } from '../router.ts';
import { Button, IconButton } from './button.tsx';
import { showConfirmDialog } from './dialog.tsx';

type DeleteButtonProps = {
  /** Such as `queue “orders”`. */
  resourceDescription: string;
  consequence: string;
  segments: string[];
  /** The list to navigate to, if the current page is that of the deleted resource. */
  returnTo?: string;
};

function confirmDeletion({ resourceDescription, consequence, segments, returnTo }: DeleteButtonProps): void {
  showConfirmDialog({
    title: `Delete ${resourceDescription}?`,
    consequence,
    submitLabel: 'Delete',
    async action() {
      await sendRequest('DELETE', buildApiPath(segments));
      if (returnTo) navigate(buildHref([returnTo]));
      return `Deleted ${resourceDescription}.`;
    },
  });
}

/** A labelled button on the resource's own page (`returnTo` is set), and an icon button in a table row. */
export function DeleteButton(props: DeleteButtonProps) {
  const onClick = () => confirmDeletion(props);
  if (props.returnTo) return <Button label="Delete" icon="trash" kind="danger" onClick={onClick} />;
  return <IconButton label={`Delete ${props.resourceDescription}`} icon="trash" onClick={onClick} />;
}

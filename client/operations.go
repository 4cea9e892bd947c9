package client

import (
	"context"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// backupSilence is how long a server may send nothing of a backup, as while it fetches a file that it lacks.
const backupSilence = 5 * time.Minute

// RemoveServer takes a server out of the cluster for good, unless that would cost the quorum.
func (c *Client) RemoveServer(ctx context.Context, request *api.RemoveServerRequest) error {
	_, err := call[api.RemoveServerResponse](ctx, c, policy{changes: true, extra: 10 * time.Second}, apiconnect.OperationsServiceRemoveServerProcedure, request)
	return err
}

// ForgetNode drops the record of a node that is lost or has left.
func (c *Client) ForgetNode(ctx context.Context, request *api.ForgetNodeRequest) error {
	_, err := call[api.ForgetNodeResponse](ctx, c, change, apiconnect.OperationsServiceForgetNodeProcedure, request)
	return err
}

// UpgradeStatus returns the cluster's version, and the versions that its servers understand.
func (c *Client) UpgradeStatus(ctx context.Context) (*api.Upgrade, error) {
	response, err := call[api.GetUpgradeResponse](ctx, c, read, apiconnect.OperationsServiceGetUpgradeProcedure, &api.GetUpgradeRequest{})
	return response.GetUpgrade(), err
}

// FinalizeUpgrade raises the cluster's version, after which older servers cannot run in it.
func (c *Client) FinalizeUpgrade(ctx context.Context) (*api.Upgrade, error) {
	response, err := call[api.FinalizeUpgradeResponse](ctx, c, change, apiconnect.OperationsServiceFinalizeUpgradeProcedure, &api.FinalizeUpgradeRequest{})
	return response.GetUpgrade(), err
}

// Diagnose has the members examine themselves and probe each other. It needs no quorum.
func (c *Client) Diagnose(ctx context.Context) (response *api.DiagnoseResponse, err error) {
	err = c.retry(ctx, policy{extra: time.Minute}, func(ctx context.Context, address string) (leader string, err error) {
		response, leader, err = send[api.DiagnoseResponse](ctx, c, address, apiconnect.OperationsServiceDiagnoseProcedure, "", &api.DiagnoseRequest{Now: timestamppb.Now()})
		return leader, err
	})
	return response, err
}

// Backup writes an archive of the state and the store to w, and tells progress, if set, how far it has come.
// It tries again only until the first byte is written.
func (c *Client) Backup(ctx context.Context, request *api.BackupRequest, w io.Writer, progress func(done, total int64)) error {
	var done int64
	var midway error // a failure after the first byte, which retry must not see
	err := c.retry(ctx, policy{extra: 24 * time.Hour}, func(try context.Context, address string) (string, error) {
		// Until the first byte, a try may be given up for another server. From then on only silence ends it.
		streaming, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		detach := context.AfterFunc(try, func() { cancel(context.Cause(try)) })
		defer detach()
		silence := time.AfterFunc(backupSilence, func() { cancel(errSilent) })
		defer silence.Stop()
		stream, err := stub[api.BackupResponse, api.BackupRequest](c, address, apiconnect.OperationsServiceBackupProcedure).CallServerStream(streaming, newRequest(c, request))
		if err != nil {
			return "", err
		}
		defer stream.Close()
		for stream.Receive() {
			detach()
			_, midway = w.Write(stream.Msg().Data)
			if midway != nil {
				cancel(midway)
				return "", nil
			}
			silence.Reset(backupSilence)
			done += int64(len(stream.Msg().Data))
			if progress != nil {
				progress(done, max(done, stream.Msg().TotalBytes))
			}
		}
		if done == 0 {
			return "", stream.Err()
		}
		if err := stream.Err(); err != nil {
			midway = fmt.Errorf("the backup broke off, so take it again: %w", classify(err, address, false))
		}
		return "", nil
	})
	if midway != nil {
		return midway
	}
	return err
}

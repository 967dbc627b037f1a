package driver

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

type controller struct {
	csi.UnimplementedControllerServer
	Options
}

func (s *controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, t := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: t}},
		})
	}
	return reply, nil
}

func (s *controller) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	r, err := parseCreate(req)
	if err != nil {
		return nil, err
	}
	if err := s.checkPlacement(r.Class.Pool, req.GetAccessibilityRequirements()); err != nil {
		return nil, err
	}
	made, err := s.Lifecycle.Create(ctx, r)
	if err != nil {
		return nil, err
	}
	v := s.describe(made)
	v.ContentSource = req.GetVolumeContentSource()
	return &csi.CreateVolumeResponse{Volume: v}, nil
}

func parseCreate(req *csi.CreateVolumeRequest) (r volume.Request, err error) {
	r = volume.Request{Name: req.GetName(), Size: parseRange(req.GetCapacityRange())}
	if err := required("name", r.Name); err != nil {
		return r, err
	}
	if len(req.GetMutableParameters()) > 0 {
		return r, problem.Invalid.Errorf("no parameter can be changed later: take the VolumeAttributesClass off the claim")
	}
	if r.Uses, err = parseCapabilities(req.GetVolumeCapabilities()); err != nil {
		return r, err
	}
	if r.Class, err = volume.ParseClass(req.GetParameters()); err != nil {
		return r, err
	}
	r.Source, err = parseSource(req.GetVolumeContentSource())
	return r, err
}

func (s *controller) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, s.delete(ctx, record.KindVolume, req.GetVolumeId())
}

func (s *controller) delete(ctx context.Context, kind record.Kind, text string) error {
	id, err := parseID(string(kind)+"_id", text)
	if neverOurs(err) {
		return nil
	} else if err != nil {
		return err
	}
	attempt := func(ctx context.Context) error { return s.Lifecycle.Delete(ctx, kind, id) }
	if s.StayWithDelete != nil {
		return s.StayWithDelete(ctx, id, attempt)
	}
	return attempt(ctx)
}

func (s *controller) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, problem.Invalid.Errorf("volume_capabilities is required")
	}
	id, err := parseID("volume_id", req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	uses, refusal := parseCapabilities(req.GetVolumeCapabilities())
	if err = s.Lifecycle.Validate(ctx, id, uses); err == nil {
		err = refusal
	}
	if errors.Is(err, problem.Invalid) {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: err.Error()}, nil
	} else if err != nil {
		return nil, err
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: req.GetVolumeCapabilities()},
	}, nil
}

func (s *controller) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	page, err := s.Lifecycle.List(ctx, req.GetStartingToken(), int(req.GetMaxEntries()), func(r record.Record) bool {
		return r.Kind == record.KindVolume
	})
	if err != nil {
		return nil, err
	}
	reply := &csi.ListVolumesResponse{NextToken: page.Next}
	for _, r := range page.Records {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{Volume: s.describe(r)})
	}
	return reply, nil
}

func (s *controller) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if !s.includesThisNode(req.GetAccessibleTopology()) {
		return &csi.GetCapacityResponse{}, nil
	}
	room, err := s.Lifecycle.Capacity(ctx, req.GetParameters())
	if err != nil {
		return nil, err
	}
	return &csi.GetCapacityResponse{AvailableCapacity: room, MaximumVolumeSize: wrapperspb.Int64(min(room, record.MaxSize))}, nil
}

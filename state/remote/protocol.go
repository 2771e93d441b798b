package remote

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// This file has the messages that the package comment describes.

// Version is the version of the protocol, as it appears in each path.
const Version = "v1"

// The limits of the protocol.
const (
	maxRequestSize = 16 << 20
	maxBatchLength = 256
	// maxBatchCount and maxWatchCount limit the concurrent requests of one session.
	maxBatchCount = 16
	maxWatchCount = 64
	// maxPendingEventCount limits the changes that wait for the reader of one watch.
	maxPendingEventCount = 1 << 18
	// timeoutIntervals is the number of keep-alive intervals after which a peer counts as lost.
	timeoutIntervals = 3
)

const (
	sessionHeader = "Chandler-Session"
	contentType   = "application/jsonl"
)

// route is the last element of a request's path.
type route string

const (
	routeSession   route = "session"
	routeKeepAlive route = "keepalive"
	routeCalls     route = "calls"
	routeWatch     route = "watch"
)

type sessionRequest struct {
	Process state.UID `json:"process"`
	Epoch   int64     `json:"epoch"`
}

// sessionEvent is a line of a session's stream. The first has Session, and the last has Error.
type sessionEvent struct {
	Session               state.UID      `json:"session"`
	Epoch                 int64          `json:"epoch"`
	KeepAliveMilliseconds int64          `json:"keepAliveMilliseconds"`
	StateIdentity         state.Identity `json:"stateIdentity"`
	Error                 *wireError     `json:"error"`
}

type watchRequest struct {
	State string `json:"state"`
}

type eventType string

const (
	eventListed  eventType = "listed"
	eventSynced  eventType = "synced"
	eventChanged eventType = "changed"
	eventRemoved eventType = "removed"
)

// watchEvent is a line of a watch's stream. The last has Error.
type watchEvent struct {
	Type  eventType  `json:"type"`
	Ref   state.Ref  `json:"ref"`
	Error *wireError `json:"error"`
}

type method string

const (
	methodGet              method = "get"
	methodHold             method = "hold"
	methodClaim            method = "claim"
	methodLiftHold         method = "liftHold"
	methodReport           method = "report"
	methodRecord           method = "record"
	methodHoldAttachment   method = "holdAttachment"
	methodLiftAttachment   method = "liftAttachmentHold"
	methodRecordAttachment method = "recordAttachment"
	methodCheckPassword    method = "checkPassword"
	methodAddPassword      method = "addPassword"
	methodKeepOnlyPassword method = "keepOnlyPassword"
)

func (m method) isRead() bool { return m == methodGet || m == methodCheckPassword }

// call is one call of a State's method. V is jsontext.Value until the method is known.
type call[V any] struct {
	// State is a provisioner's name, or a kind of resource. The store reserves the former.
	State    string    `json:"state"`
	Method   method    `json:"method"`
	Ref      state.Ref `json:"ref"`
	Argument V         `json:"argument"`
}

// result is the reply to a call. Value is absent for a write, and for a record that is not found.
type result[V any] struct {
	Value V          `json:"value"`
	Error *wireError `json:"error"`
}

// attachmentArgument is the argument of a call on one attachment.
type attachmentArgument[V any] struct {
	Attachment state.UID `json:"attachment"`
	Value      V         `json:"value"`
}

type keepPasswordArgument struct {
	Password state.Secret `json:"password"`
	Revision int64        `json:"revision"`
}

// wireOptions encode every message. A resource's values are already encoded, and keep their bytes.
var wireOptions = json.JoinOptions(
	json.OmitZeroStructFields(true), jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true),
	joinCodecs(
		newValueCodec[state.Workload](), newValueCodec[state.WorkloadReport](),
		newValueCodec[state.Firewall](), newValueCodec[state.FirewallReport](),
		newValueCodec[state.ModelOperator](), newValueCodec[state.OperatorReport](),
		newValueCodec[state.Storage](), newValueCodec[state.Secret](),
	),
)

type typeCodec struct {
	marshalers   *json.Marshalers
	unmarshalers *json.Unmarshalers
}

// newValueCodec is for a type of which plain JSON loses the secrets or Stale.
func newValueCodec[T any]() typeCodec {
	return typeCodec{json.MarshalFunc(valuecodec.Marshal[T]), json.UnmarshalFunc(func(data []byte, target *T) error {
		return valuecodec.Unmarshal(data, target, json.RejectUnknownMembers(false))
	})}
}

func joinCodecs(codecs ...typeCodec) json.Options {
	var all typeCodec
	for _, c := range codecs {
		all = typeCodec{json.JoinMarshalers(all.marshalers, c.marshalers), json.JoinUnmarshalers(all.unmarshalers, c.unmarshalers)}
	}
	return json.JoinOptions(json.WithMarshalers(all.marshalers), json.WithUnmarshalers(all.unmarshalers))
}

// encodeLine returns a NotValid error for a value that would not read back equal.
func encodeLine(message any) ([]byte, error) {
	line, err := json.Marshal(message, wireOptions)
	if err != nil {
		return nil, invalid.Errorf("%w", err)
	}
	return append(line, '\n'), nil
}

// decodeValue leaves target as it is if data is empty. Its error quotes nothing from data.
func decodeValue(data jsontext.Value, target any) error {
	if len(data) == 0 {
		return nil
	}
	return jsonparse.Redact(json.Unmarshal(data, target, wireOptions))
}

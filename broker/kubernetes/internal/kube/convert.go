package kube

import (
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/chandler-go/chandler/state"
)

// ToProtocol converts protocol, which defaults to TCP.
func ToProtocol(protocol state.Protocol) corev1.Protocol {
	return corev1.Protocol(strings.ToUpper(string(protocol.OrTCP())))
}

// ToStatePort converts a port of a container or a Service.
func ToStatePort(number int32, protocol corev1.Protocol) state.Port {
	return state.Port{Number: uint16(number), Protocol: state.Protocol(strings.ToLower(string(protocol))).OrTCP()}
}

// FormatPortName returns the name of a Service's port, such as "tcp-80".
func FormatPortName(port state.Port) string {
	return string(port.Protocol.OrTCP()) + "-" + strconv.Itoa(int(port.Number))
}

// ToQuantity returns size in the canonical form in which the server returns it. The server
// would return "1000000000" as "1G", which would look like drift on every pass.
func ToQuantity(size state.Size) resource.Quantity {
	size = min(size, math.MaxInt64)
	if size%state.KiB != 0 {
		return *resource.NewQuantity(int64(size), resource.DecimalSI)
	}
	return *resource.NewQuantity(int64(size), resource.BinarySI)
}

// AppendDetail returns "summary: detail", or summary if detail is empty.
func AppendDetail(summary, detail string) string {
	if detail == "" {
		return summary
	}
	return summary + ": " + detail
}

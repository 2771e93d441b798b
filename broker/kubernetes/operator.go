package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path"
	"slices"
	"strconv"

	"github.com/juju/errors"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/watches"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const agentFile = "agent.conf"

var agentOwner = kube.Owner{Part: kube.ModelOperator}

type operator struct {
	feed     *kube.Feed
	accounts *kube.Kind[*corev1.ServiceAccount]
	roles    *kube.Kind[*rbacv1.Role]
	bindings *kube.Kind[*rbacv1.RoleBinding]
}

func (b *Broker) initOperator() {
	o, rbac := &b.operator, rbacv1.SchemeGroupVersion
	o.feed = kube.NewFeed(b.cluster, kube.ModelOperator)
	o.accounts = kube.NewKind[*corev1.ServiceAccount](b.cluster, kube.Resource{Kind: corev1.SchemeGroupVersion.WithKind("ServiceAccount"), Plural: "serviceaccounts"})
	o.roles = kube.NewKind[*rbacv1.Role](b.cluster, kube.Resource{Kind: rbac.WithKind("Role"), Plural: "roles", Exact: []string{"rules"}})
	o.bindings = kube.NewKind[*rbacv1.RoleBinding](b.cluster, kube.Resource{Kind: rbac.WithKind("RoleBinding"), Plural: "rolebindings"})
	o.feed.AddKind(b.secrets)
	o.feed.AddKind(b.services)
	o.feed.AddKind(b.deployments)
	o.feed.AddKind(b.pods)
	o.feed.AddKind(o.accounts)
	// A host that gives its agent no permissions needs none to roles.
	if len(b.config.OperatorRules) > 0 {
		o.feed.AddKind(o.roles)
		o.feed.AddKind(o.bindings)
	}
}

// WatchModelOperator implements modeloperator.Broker.
func (b *Broker) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return watches.ReplaceKeys(b.operator.feed.Watch, b.config.Model.Ref())(ctx, sink)
}

// agentSecret returns the Secret that holds the configuration, or nil.
func (b *Broker) agentSecret(ctx context.Context) (*corev1.Secret, error) {
	secret, found, err := b.secrets.Get(ctx, agentName)
	if found {
		err = b.secrets.Claim(agentOwner, secret)
	}
	if !found || err != nil {
		return nil, err
	}
	return secret, nil
}

// AgentConfig implements modeloperator.Broker.
func (b *Broker) AgentConfig(ctx context.Context) (_ broker.AgentConfig, found bool, _ error) {
	secret, err := b.agentSecret(ctx)
	if secret == nil {
		return broker.AgentConfig{}, false, err
	}
	return broker.AgentConfig{Data: state.NewSecret(string(secret.Data[agentFile])), Revision: secret.ResourceVersion}, true, nil
}

// StoreAgentConfig implements modeloperator.Broker.
func (b *Broker) StoreAgentConfig(ctx context.Context, config broker.AgentConfig) error {
	data := map[string][]byte{agentFile: []byte(config.Data.Reveal())}
	conflict := fmt.Errorf("secret %q: %w", agentName, broker.ErrConflict)
	secret, err := b.agentSecret(ctx)
	switch {
	case err != nil:
	case secret == nil && config.Revision == "":
		_, err = b.secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: agentName, Labels: b.cluster.Label(agentOwner, nil)}, Data: data})
	case secret != nil && config.Revision == secret.ResourceVersion:
		_, err = b.secrets.MergePatch(ctx, secret, map[string]map[string][]byte{"data": data})
	default:
		return conflict
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || secret != nil && apierrors.IsNotFound(err) {
		return conflict
	}
	return err
}

// ModelOperator implements modeloperator.Broker, from the informers.
func (b *Broker) ModelOperator(ctx context.Context) (status broker.ModelOperatorStatus, found bool, _ error) {
	if err := b.operator.feed.Ready(ctx); err != nil {
		return status, false, err
	}
	var deployment *appsv1.Deployment
	if owned := b.deployments.Owned(agentOwner); len(owned) > 0 {
		deployment = owned[0]
	}
	pods := slices.DeleteFunc(b.pods.Owned(agentOwner), podinfo.IsAbandoned)
	if status.Status = singletonStatus(deployment, pods); len(pods) == 1 && currentAgent(deployment, pods[0]) {
		status.ConfigHash = pods[0].Annotations[annotationConfig]
	}
	for _, service := range b.services.Owned(agentOwner) {
		for _, port := range service.Spec.Ports {
			status.Address = net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(port.Port)))
		}
	}
	return status, status.Status.Value != "", nil
}

// currentAgent is false for a pod that is about to be replaced, as one with the
// same configuration and an earlier image is.
func currentAgent(d *appsv1.Deployment, pod *corev1.Pod) bool {
	return d != nil && pod.DeletionTimestamp == nil && pod.Annotations[annotationSpec] == d.Spec.Template.Annotations[annotationSpec]
}

func validateAgentDirs(want broker.ModelOperator) error {
	switch {
	case !path.IsAbs(want.DataDir):
		return invalid.Errorf("data directory %q: must be an absolute path", want.DataDir)
	case !path.IsAbs(want.LogDir) || path.Clean(want.LogDir) == "/":
		return invalid.Errorf("log directory %q: must be an absolute path below /, since a volume is mounted there", want.LogDir)
	}
	return nil
}

// EnsureModelOperator implements modeloperator.Broker.
func (b *Broker) EnsureModelOperator(ctx context.Context, want broker.ModelOperator) error {
	spec := state.Spec{Image: want.Image, Pull: want.Pull, Command: want.Command, Ports: []state.Port{{Number: want.Port}}}
	if err := cmp.Or(validateImage(want.Image), spec.Validate(), validateAgentDirs(want)); err != nil {
		return errors.Annotate(err, "model operator")
	}
	pod, err := b.agentPod(want, spec)
	if err != nil {
		return errors.Annotate(err, "model operator")
	}
	if err := b.operator.feed.Ready(ctx); err != nil {
		return err
	}
	if err := b.ensureAgentPermissions(ctx); err != nil {
		return err
	}
	var secrets []*corev1.Secret
	if want.Pull.Username != "" {
		secrets = append(secrets, pullSecret(agentName, want.Image, want.Pull))
	}
	if _, err := b.ensureSecrets(ctx, agentOwner, secrets); err != nil {
		return err
	}
	selector := b.cluster.Selector(agentOwner)
	if _, err := b.services.Ensure(ctx, kube.Desired[*corev1.Service]{Owner: agentOwner, Object: serviceOf(agentName, selector, spec.Ports)}); err != nil {
		return err
	}
	if err := b.ensureDeployment(ctx, agentOwner, singleton(agentName, selector, pod)); err != nil {
		return err
	}
	return b.pruneSecrets(ctx, agentOwner, secrets, agentName)
}

// ensureAgentPermissions notes on the account that it may have a Role before it makes
// one, so that permissions which the host no longer names are taken away.
func (b *Broker) ensureAgentPermissions(ctx context.Context) error {
	o, rules := &b.operator, b.config.OperatorRules
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: agentName}}
	if len(rules) > 0 {
		account.Annotations = map[string]string{annotationRole: "true"}
	} else if gone, err := b.deleteAgentPermissions(ctx, o.accounts.Owned(agentOwner)); err != nil || !gone {
		return cmp.Or(err, errors.NewNotYetAvailable(nil, "the agent's earlier permissions have not gone yet"))
	}
	_, err := o.accounts.Ensure(ctx, kube.Desired[*corev1.ServiceAccount]{Owner: agentOwner, Object: account})
	if err != nil || len(rules) == 0 {
		return err
	}
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: agentName}, Rules: rules}
	if _, err := o.roles.Ensure(ctx, kube.Desired[*rbacv1.Role]{Owner: agentOwner, Object: role}); err != nil {
		return err
	}
	_, err = o.bindings.Ensure(ctx, kube.Desired[*rbacv1.RoleBinding]{Owner: agentOwner, Object: &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: agentName},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: agentName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: agentName, Namespace: b.cluster.Namespace}},
	}})
	return err
}

func (b *Broker) deleteAgentPermissions(ctx context.Context, accounts []*corev1.ServiceAccount) (gone bool, _ error) {
	if len(b.config.OperatorRules) == 0 && !slices.ContainsFunc(accounts, func(a *corev1.ServiceAccount) bool { return a.Annotations[annotationRole] != "" }) {
		return true, nil
	}
	return kube.DeleteAll(ctx, agentOwner, b.operator.bindings, b.operator.roles)
}

// DeleteModelOperator implements modeloperator.Broker.
func (b *Broker) DeleteModelOperator(ctx context.Context) (gone bool, _ error) {
	if gone, err := b.deployments.DeleteAll(ctx, agentOwner); err != nil || !gone {
		return false, err
	}
	accounts, err := b.operator.accounts.List(ctx, b.cluster.Selector(agentOwner))
	if err != nil {
		return false, err
	}
	if gone, err := b.deleteAgentPermissions(ctx, accounts); err != nil || !gone {
		return false, err
	}
	return b.deleteAfterPods(ctx, agentOwner, b.services, b.operator.accounts, b.secrets)
}

{{- define "paddock.name" -}}
{{- ternary .Release.Name (printf "%s-paddock" .Release.Name) (contains "paddock" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* The next three take (list $ COMPONENT). */}}
{{- define "paddock.selector" -}}
app.kubernetes.io/name: paddock
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "paddock.labels" -}}
{{ include "paddock.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "paddock.image" -}}
{{- $values := (first .).Values -}}
image: {{ printf "%s:%s" (required "image.repository is required" $values.image.repository) ((get $values (last .)).imageTag | default $values.image.tag | required "image.tag is required") | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
{{- end -}}

{{/*
Takes (list OURS THEIRS), two maps of flags, and renders them as variables, which
`paddock admin` in the pod then reads too.
*/}}
{{- define "paddock.settings" -}}
{{- $all := deepCopy (first .) -}}
{{- range $flag, $value := last . -}}
{{- if hasKey $all $flag }}{{ fail (printf "settings.%s: the chart sets this flag itself" $flag) }}{{ end -}}
{{- $_ := set $all $flag $value -}}
{{- end -}}
{{- range $flag, $value := $all -}}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ else if not (kindIs "string" $value) }}{{ $value = toJson $value }}{{ end -}}
{{- if $value }}
- name: PADDOCK_{{ $flag | upper | replace "-" "_" }}
  value: {{ quote $value }}
{{- end -}}
{{- end -}}
{{- end -}}

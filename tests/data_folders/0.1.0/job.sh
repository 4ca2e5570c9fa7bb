# Notes the call in runs/. The files `held` and `broken` keep it from that.
case "$Http_Path" in
/held*) while [ -e held ]; do sleep 0.1; done ;;
*) [ ! -e broken ] || exit 1 ;;
esac
run="runs/${Http_X_Function_Async_Id:+callback-}${Http_X_Function_Async_Id:-$Http_X_Qfaas_Async_Id}"
printf '%s?%s %s' "$Http_Path" "$Http_Query" "$Http_X_Tag" >"$run.head"
tee "$run.body"

# Step 3: counts equal lines, and lists them in the order of their first appearance.
!count[$0]++ { order[++kinds] = $0 }
END { for (at = 1; at <= kinds; at++) print count[order[at]], "x", order[at] }

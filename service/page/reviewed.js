// What a stream's review is of: the model's frames or, with a classifier, crops for that to name.

import { shown } from "./shown.js";

export const reviewedModel = () => shown.model.classifier ?? shown.model;
export const frameRoute = ({ id }) => `review/${encodeURIComponent(id)}`;
